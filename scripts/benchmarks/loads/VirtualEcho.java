import java.io.IOException;
import java.net.ServerSocket;
import java.net.Socket;

/** An echo server with a virtual thread for each connection. */
public class VirtualEcho {
    public static void main(String[] arguments) throws IOException {
        var listener = new ServerSocket(Integer.parseInt(arguments[0]), 1000);
        while (true) {
            var socket = listener.accept();
            Thread.startVirtualThread(() -> echo(socket));
        }
    }

    static void echo(Socket socket) {
        try (socket) {
            socket.setTcpNoDelay(true);
            socket.getInputStream().transferTo(socket.getOutputStream());
        } catch (IOException reset) {
            // The client leaves with answers unread.
        }
    }
}
